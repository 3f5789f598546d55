# What an edit may change. Copy this file and pass it as variants.vocabulary= or --vocabulary.
# docs/variants.md describes the keys and lists the effects.
format: 1
properties:
  medium:
    - {weight: 10, words: [a photo of, a picture of, an image of]}
    - {weight: 7, effect: snapshot, words: [a phone photo of, a snapshot of, a blurry photo of]}
    - {weight: 1, effect: painting, removes: [texture], words: [a painting of, an oil painting of]}
    - {weight: 1, effect: cartoon, removes: [texture], words: [a cartoon of, a comic drawing of]}
    - {weight: 1, effect: sketch, removes: [colour], words: [a sketch of, a pencil drawing of]}

  count:
    - {weight: 7}
    - {weight: 2, effect: few, words: [a group of, a handful of]}
    - {weight: 4, effect: row, words: [a row of, a display of]}
    - {weight: 7, effect: pile, hides: [background, clutter], words: [a pile of, a heap of, lots of]}

  pose:
    - {weight: 3}
    - {weight: 3, effect: tilted, words: [tilted, at an angle]}
    - {weight: 2, effect: close, words: [close up, filling the frame]}
    - {weight: 1, effect: far, words: [from a distance, far away]}
    - {weight: 2, effect: slanted, words: [in perspective, foreshortened]}

  occlusion:
    - {weight: 6}
    - {weight: 2, effect: hand, words: [held in a hand, with a hand in front]}
    - {weight: 1, effect: tag, words: [behind a tag, partly hidden by a card]}
    - {weight: 1, effect: bars, words: [behind bars, behind a rail]}

  background:
    - {effect: wall, words: [against a plain wall, in an empty room]}
    - {effect: planks, colours: ["#8a5a33", "#c49a6c", "#5b3d26"], words: [on a wooden table, on wooden boards]}
    - {effect: tiles, colours: ["#cfc8bb", "#9a9a96", "#b3a58c"], words: [on a tiled floor, on tiles]}
    - {effect: grain, colours: ["#8d8b86", "#4a4a4c"], words: [on concrete, on a stone floor]}
    - {effect: cloth, words: [on a tablecloth, on fabric]}
    - {weight: 0.5, effect: landscape, colours: ["#4f7a34", "#6b8e3a"], words: [on grass, in a field]}
    - {weight: 0.5, effect: landscape, colours: ["#d9c398"], words: [on a beach, on sand]}
    - {weight: 2, effect: shelves, words: [on a shelf, in front of shelves]}
    - {weight: 2, effect: crate, colours: ["#1b1c1e", "#24402c", "#9c7b55"], words: [in a crate, in a box]}
    # With no effect, these serve prompts and the diffusion engine alone.
    - {words: [in a kitchen, on a kitchen counter]}
    - {words: [on a desk, in an office]}
    - {words: [in a shop, in a supermarket]}
    - {words: [on a street, in a city]}
    - {words: [in a forest, in a garden]}
    - {weight: 0.5, words: [in the snow]}

  clutter:
    - {weight: 1}
    - {weight: 1, effect: scattered, words: [among other things, amid clutter]}

  light:
    - {weight: 2}
    - {weight: 2, effect: warm, words: [in warm light, under indoor lighting]}
    - {weight: 1, effect: cool, words: [in cool light, under fluorescent light]}
    - {weight: 2, effect: dim, words: [in dim light, poorly lit]}
    - {weight: 1, effect: bright, words: [in bright light, brightly lit]}
    - {weight: 2, effect: shadow, words: [partly in shadow, in uneven light]}

# A free caption that opens with "a photo of", or ends in "on the beach", has those words marked as style.
cues:
  medium: [photo, photograph, picture, image, snapshot, close-up, closeup]
  background: [
    background, backdrop, beach, sand, grass, lawn, field, meadow, park, garden, yard, forest, woods, desert, snow,
    mountains, street, road, sidewalk, pavement, city, kitchen, room, office, studio, shop, store, supermarket,
    table, desk, counter, countertop, shelf, floor, ground, carpet, wall, sky,
  ]
  light: [night, dawn, dusk, sunrise, sunset, twilight, daylight, sunlight, sunshine, shade, lighting, day]
