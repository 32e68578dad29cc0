model: sentence-transformers/all-MiniLM-L6-v2  # English
