"""The linear SVM, and the methods that train it on a learned representation."""
