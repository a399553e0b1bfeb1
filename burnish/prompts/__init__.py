"""Reading and guarding rewritten prompts, and burnish's own prompts."""
