# GLM-4.7: tool calls as keys and values.
extends: hermes
call_syntax: key-value
end_of_call: <|observation|>
before_outputs: ""
after_output_begin: ""
before_output_end: ""
between_outputs: ""
after_output: <|assistant|><think>
