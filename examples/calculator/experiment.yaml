# A pretrained model uses a calculator on made-up word problems in the style of GSM8K. It is sized for a CPU.
#   samrpo run examples/calculator/experiment.yaml
# For the real GSM8K on a GPU, take `data`, `train` and `optim` from ../gsm8k/experiment.yaml.
method: sa_mrpo
model:
  path: ibm-granite/granite-4.0-350m

data:
  train: train.jsonl
  eval: test.jsonl

task:
  tools: [calculator]
  max_turns: 4
  instruction: 'Use the calculator. Then reply with one line, such as "Answer: 42".'
  objectives:
    correctness: {reward: last_number}
    # These two count only for a right answer. Otherwise the model learns to guess at once, in the proper form.
    format: {reward: calculator_rewards.ends_with_answer, requires: {correctness: 1}}
    few_calls: {reward: few_calls, requires: {correctness: 1}}

train: {steps: 6, prompts_per_step: 4, group_size: 4, max_response_tokens: 192}
optim: {lr: 3e-7} # At 3e-6, two steps wreck this model.
eval: {samples: 2}
