# Variants with their source's caption, and no other prompts.
variants: {describe: false, prompts: 0}
