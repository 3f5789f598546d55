# The default vocabulary: what an edit may change. Copy this file and pass it as variants.vocabulary= or --vocabulary.
# docs/variants.md describes the keys and lists the effects.
format: 1
properties:
  # Each variant is of one named scene, which decides the choices below through `when`.
  scene:
    - {name: camera, weight: 5}  # the object fills the frame of a poor camera
    - {name: room, weight: 2}  # it stands somewhere, often small
    - {name: store, weight: 3}  # piles and rows of it

  medium:
    - {when: camera, weight: 2, effect: noisy, words: [a photo of, a grainy photo of]}
    - {when: camera, weight: 9, effect: low_resolution, words: [a low-resolution photo of, a photo of]}
    - {when: camera, weight: 5, effect: motion_blur, words: [a blurry photo of, a video frame of]}
    - {when: camera, weight: 4, effect: defocus, words: [a blurry photo of, an out-of-focus photo of]}
    - {when: [room, store], weight: 10, words: [a photo of, a picture of, an image of]}
    - {when: [room, store], weight: 7, effect: snapshot, words: [a phone photo of, a snapshot of]}
    - {when: room, weight: 1, effect: painting, removes: [texture], words: [a painting of, an oil painting of]}
    - {when: room, weight: 1, effect: cartoon, removes: [texture], words: [a cartoon of, a comic drawing of]}
    - {when: room, weight: 1, effect: sketch, removes: [colour], words: [a sketch of, a pencil drawing of]}

  count:
    - {when: store, weight: 2, effect: few, removes: [orientation], words: [a group of, a handful of]}
    - {when: store, weight: 4, effect: row, words: [a row of, a display of]}
    - when: store
      weight: 8
      effect: pile
      removes: [orientation]
      hides: [background, clutter]
      words: [a pile of, a heap of, lots of]

  pose:
    - {when: camera, weight: 2, effect: tight}
    - {when: camera, weight: 1, effect: partial, words: [partly out of frame, close up]}
    - {when: [room, store], weight: 3}
    - {when: [room, store], weight: 3, effect: tilted, removes: [orientation], words: [tilted, at an angle]}
    - {when: [room, store], weight: 2, effect: slanted, removes: [orientation], words: [in perspective, foreshortened]}
    - {when: store, weight: 2, effect: close, words: [close up, filling the frame]}
    - {when: [room, store], weight: 1, effect: far, words: [from a distance, far away]}
    - {when: room, weight: 5, effect: small, words: [from a distance, small in the frame]}

  occlusion:
    - {weight: 6}
    - {when: [room, store], weight: 2, effect: hand, words: [held in a hand, with a hand in front]}
    - {when: store, effect: tag, words: [behind a tag, partly hidden by a card]}
    - {when: store, effect: bars, words: [behind bars, behind a rail]}

  background:
    - {when: camera, weight: 9, effect: jumble, words: [against a blurred background]}
    - {when: room, weight: 12, effect: borrowed, words: [in a cluttered place]}  # from variants.backgrounds
    - {effect: wall, words: [against a plain wall, in an empty room]}
    - {effect: planks, colours: ["#8a5a33", "#c49a6c", "#5b3d26"], words: [on a wooden table, on wooden boards]}
    - {effect: tiles, colours: ["#cfc8bb", "#9a9a96", "#b3a58c"], words: [on a tiled floor, on tiles]}
    - {effect: grain, colours: ["#8d8b86", "#4a4a4c"], words: [on concrete, on a stone floor]}
    - {effect: cloth, words: [on a tablecloth, on fabric]}
    - {weight: 0.5, effect: landscape, colours: ["#4f7a34", "#6b8e3a"], words: [on grass, in a field]}
    - {weight: 0.5, effect: landscape, colours: ["#d9c398"], words: [on a beach, on sand]}
    - {when: store, weight: 2, effect: shelves, words: [on a shelf, in front of shelves]}
    - {when: store, weight: 2, effect: crate, colours: ["#1b1c1e", "#24402c", "#9c7b55"], words: [in a crate, in a box]}
    # With no effect, these serve prompts and the diffusion engine alone.
    - {words: [in a kitchen, on a kitchen counter]}
    - {words: [on a desk, in an office]}
    - {words: [in a shop, in a supermarket]}
    - {words: [on a street, in a city]}
    - {words: [in a forest, in a garden]}
    - {weight: 0.5, words: [in the snow]}

  clutter:
    - {when: camera, weight: 2}
    - {weight: 1}
    - {weight: 1, effect: scattered, words: [among other things, amid clutter]}

  light:
    - {when: camera, weight: 2, effect: ambient}
    - {when: camera, weight: 3, effect: underexposed, words: [in dim light, poorly lit]}
    - {when: camera, weight: 3, effect: dark, words: [in the dark, at night]}
    - {when: camera, weight: 1, effect: overexposed, words: [overexposed, in harsh light]}
    - {when: camera, weight: 1, effect: glare, words: [with glare, with a reflection]}
    - {when: [room, store], weight: 2}
    - {when: [room, store], weight: 2, effect: warm, words: [in warm light, under indoor lighting]}
    - {when: [room, store], weight: 1, effect: cool, words: [in cool light, under fluorescent light]}
    - {when: [room, store], weight: 2, effect: dim, words: [in dim light, poorly lit]}
    - {when: [room, store], weight: 1, effect: bright, words: [in bright light, brightly lit]}
    - {when: [room, store], weight: 2, effect: shadow, words: [partly in shadow, in uneven light]}

# A free caption that opens with "a photo of", or ends in "on the beach", has those words marked as style.
cues:
  medium: [photo, photograph, picture, image, snapshot, close-up, closeup]
  background: [
    background, backdrop, beach, sand, grass, lawn, field, meadow, park, garden, yard, forest, woods, desert, snow,
    mountains, street, road, sidewalk, pavement, city, kitchen, room, office, studio, shop, store, supermarket,
    table, desk, counter, countertop, shelf, floor, ground, carpet, wall, sky,
  ]
  light: [night, dawn, dusk, sunrise, sunset, twilight, daylight, sunlight, sunshine, shade, lighting, day]
