"""From what a model wrote to the text that an answer is read from."""
