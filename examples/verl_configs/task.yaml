# Use this in place of agents.yaml for a task with a set-up and a score, here ../csv_task.py.
# verl's workers must be able to import the dotted paths. The functions run in those workers, also
# when the cells are remote.
#
# The row holds the data set's columns, such as `extra_info`, and `raw_prompt`. The score becomes the
# trajectory's `reward_score`, so verl calls no reward function. A colocated reward model may overwrite it.
- name: dart_exec
  _target_: dart_exec.integrations.verl.AgentLoop
  config: hermes
  task: csv_task  # Or its file. `setup:` and `score:` take single functions.
  tools: []  # Typed functions to offer beside Python, such as [my_tools.search].
