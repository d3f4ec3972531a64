# Qwen3-Coder, Qwen3.5 and Nemotron 3: tool calls as XML, with raw code.
extends: hermes
call_syntax: xml
after_output: "\n<|im_end|>\n<|im_start|>assistant\n"
