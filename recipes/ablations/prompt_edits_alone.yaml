# Prompts with style words, and crops in place of variants.
variants: {engine: crops}
