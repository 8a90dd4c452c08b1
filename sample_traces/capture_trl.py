"""Record a real GRPO run of TRL on the CPU, with a tiny model and perhaps a planted fault.

    capture_trl.py OUT --fault reward > console.log 2>&1

From step 17 on, `reward` makes the reward function `judge` score each completion with a second model, and
`generation` turns the cache of keys and values off. Both are real work on one thread. OUT gets what TRL
writes by itself. It needs torch, trl, tensorboard and wandb.
"""

import argparse
import os

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_HOST": "node-a"}
os.environ |= {"WANDB_DISABLE_GIT": "true", "WANDB_USERNAME": "user", "TRANSFORMERS_VERBOSITY": "error"}

import torch
from datasets import Dataset
from transformers import ByT5Tokenizer, GPT2Config, GPT2LMHeadModel, GPT2Model, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

STEPS, FAULT_FROM = 40, 17

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out")
parser.add_argument("--fault", choices=["reward", "generation"])
args = parser.parse_args()
os.makedirs(args.out)
os.chdir(args.out)
torch.set_num_threads(1)
torch.manual_seed(0)
policy = GPT2LMHeadModel(GPT2Config(n_layer=4, n_embd=128, n_head=2, vocab_size=384, eos_token_id=1))
critic = GPT2Model(GPT2Config(n_layer=4, n_embd=384, n_head=4, vocab_size=256)).eval()


def judge(completions: list[str], trainer_state: object, **_: object) -> list[float]:
    if args.fault == "reward" and trainer_state.global_step + 1 >= FAULT_FROM:
        with torch.no_grad():
            critic(torch.randint(256, (len(completions), 256)))
    return [len(text) / 100 for text in completions]


def digits(completions: list[str], **_: object) -> list[float]:
    return [float(sum(map(str.isdigit, text))) for text in completions]


class DropCache(TrainerCallback):
    def on_step_begin(self, _args, state, _control, **_):
        if args.fault == "generation" and state.global_step + 1 == FAULT_FROM:
            trainer.generation_config.use_cache = False


config = GRPOConfig(
    output_dir="output",
    use_cpu=True,
    bf16=False,
    gradient_checkpointing=False,
    max_steps=STEPS,
    logging_steps=1,
    report_to=["tensorboard", "wandb"],
    per_device_train_batch_size=4,
    num_generations=4,
    max_completion_length=16,
    generation_kwargs={"min_new_tokens": 16},
    save_strategy="no",
    disable_tqdm=False,
)
prompts = Dataset.from_dict({"prompt": [f"The sum of {n} and {n + 3} is " * 5 for n in range(64)]})
tokenizer = ByT5Tokenizer(padding_side="left")
trainer = GRPOTrainer(
    policy, [judge, digits], config, prompts, processing_class=tokenizer, callbacks=[DropCache()]
)
trainer.train()
