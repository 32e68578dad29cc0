model: null  # a folder, or a name on the Hugging Face hub, for sentence-transformers
