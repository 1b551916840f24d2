"""Options as people write them. `hlo2trt.Options` declares each; nothing here lists them again."""
