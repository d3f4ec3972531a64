"""All the code that runs beside a model's code.

It imports nothing else of the package: every megabyte in the fork server is paid for at each fork.
"""
