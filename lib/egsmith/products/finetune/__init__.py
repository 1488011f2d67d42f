"""The product `finetune/`: a published model, trained further on the user's recordings."""
