# The kinds of words that CLAP's prompts vary, for recipes/rivals/clap.yaml. Nothing here paints.
format: 1
properties:
  medium:
    - words: [
        a realistic photo of, a realistic painting of, a realistic cartoon of, a realistic sketch of,
        a realistic clipart of, a realistic infographic of, a realistic mosaic of, a realistic sculpture of,
        an impressionistic photo of, an impressionistic painting of, an impressionistic cartoon of,
        an impressionistic sketch of, an impressionistic clipart of, an impressionistic infographic of,
        an impressionistic mosaic of, an impressionistic sculpture of,
      ]
  size:
    - words: [large, small, of normal size]
  colour:
    - words: [in yellow, in green, in black, in blue, in many colours, in orange, in red, in white, in brown, in purple]
