# Edits that leave an object's shape as the only clue, for recipes/shapes.yaml.
format: 1
properties:
  medium:
    - {weight: 1, words: [a photo of, a picture of]}
    - {weight: 1, effect: silhouette, words: [a silhouette of], removes: [colour, texture], hides: [background]}
    - {weight: 1, effect: outline, words: [a line drawing of], removes: [colour, texture], hides: [background]}
    - {weight: 4, effect: retextured, words: [a patterned picture of], removes: [colour, texture], hides: [background]}

  pose:
    - {weight: 3}
    - {weight: 1, effect: tilted}
    - {weight: 1, effect: far}
    - {weight: 1, effect: slanted}

  background:
    - {effect: wall, words: [against a plain wall]}
    - {effect: landscape, colours: ["#4f7a34", "#d9c398"], words: [outdoors]}
