"""LoRA fine-tuning with stock transformers and PEFT, over routed experts that stay in the native runtime."""
