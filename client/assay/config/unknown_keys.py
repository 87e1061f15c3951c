"""Advises someone who writes a key of transformers, TRL, peft or axolotl in a job file."""

from fnmatch import fnmatchcase

_NONE = "Assay has no such setting"
# Each advice, with the patterns of the keys that get it. The first that matches is given.
_ADVICE = {
    "Use model.base": "base_model model_name model_name_or_path base_model_name_or_path model_id pretrained_model*",
    "Use model.revision": "model_revision revision_of_model",
    "Use model.name": "run_name",
    "Use model.lora_rank, or leave that out to train every weight": (
        "r rank lora lora_r use_peft use_lora peft_type peft_config adapter finetuning_type"
    ),
    "Use model.lora_alpha": "alpha",
    "Use data.train": "dataset datasets dataset_name dataset_path data_files data_path train_file train_dataset",
    "Use data.sequence_length": "max_length max_seq_len max_seq_length sequence_len seq_len cutoff_len block_size",
    "Use data.columns": "dataset_text_field text_column field_*",
    "Use data.packing": "sample_packing",
    "Use data.held_out, which is a share of data.train": (
        "val_set_size val_size test_size validation_split_percentage validation_file eval_dataset test_datasets"
    ),
    "Use data.train_on": "train_on_inputs train_on_prompt completion_only_loss assistant_only_loss roles_to_train",
    "Use data.chat_template, which names a file": "chat_template_path chat_template_jinja",
    "Use training.learning_rate": "lr",
    "Use training.batch_size": "per_device_train_batch_size train_batch_size micro_batch_size",
    "Use training.accumulation": "gradient_accumulation gradient_accumulation_steps",
    "Use training.recompute": "gradient_checkpointing* use_gradient_checkpointing",
    "Use training.optimiser": "optim optimizer",
    "Use training.seed": "data_seed random_state",
    "Use training.warmup_steps, which counts steps": "warmup_ratio",
    "Use training.rounds and training.steps, whose product is each lane's steps": "max_steps",
    "Use training.rounds and training.steps. `assay job check` shows how many passes they make": (
        "epochs num_epochs num_train_epochs"
    ),
    f"{_NONE}, as its weights are always float32. The nearest is training.precision": (
        "bf16* fp16* tf32 dtype torch_dtype mixed_precision load_in_?bit bnb_* quantization_*"
    ),
    f"{_NONE}: --out says where the model goes. Leave it out": "output_dir overwrite_output_dir",
    f"{_NONE}: the rate warms up, and then falls along a cosine. Leave it out": "lr_scheduler* cosine_* min_lr*",
    f"{_NONE}: the gradient's norm is clipped at 1. Leave it out": "max_grad_norm",
    f"{_NONE}: it measures the held-out loss before and after a run. Leave it out": (
        "eval_* evals_* evaluation_* do_eval per_device_eval_batch_size *_best_model* early_stopping_*"
    ),
    f"{_NONE}. Leave it out": (
        "save_* saves_* logging_* log_* report_to wandb_* hub_* push_to_hub* resume_from_* do_* adam_* optim_* "
        "dataloader_* dataset_* ddp_* fsdp* deepspeed torch_compile* flash_attention attn_implementation use_* "
        "neftune_* label_* group_by_length remove_unused_columns pad_to_* padding_* trust_remote_code "
        "target_modules lora_target* lora_modules_to_save modules_to_save task_type bias init_lora_weights "
        "*_pattern layers_to_transform fan_in_fan_out beta loss_type max_prompt_length max_completion_length"
    ),
}


def advice_on(key: str) -> str | None:
    """Returns None for a key that is not a well-known one of those tools."""
    key = key.lower().replace("-", "_")
    return next((text for text, keys in _ADVICE.items() if any(fnmatchcase(key, each) for each in keys.split())), None)
