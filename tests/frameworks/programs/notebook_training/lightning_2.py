model = Line()
loader = DataLoader([0.0] * 4, num_workers=1, collate_fn=lambda rows: torch.tensor(rows))
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp_notebook",
                            max_epochs=1, logger=False, enable_checkpointing=False)
trainer.fit(model, loader)
print("slope", model.slope.item())
