# The edits of recipes/general.yaml, for a large set of objects of many kinds. docs/variants.md describes the keys.
# Unlike the default vocabulary, it uses other objects of the data as clutter: a general model is not asked to find them.
# And no edit is withheld from look-alikes, which in such a set would leave few objects that may be drawn or tilted.
properties:
  scene:
    - {name: camera, weight: 7}  # the object fills the frame of a poor camera
    - {name: room, weight: 6}  # it stands somewhere, small, among larger things
    - {name: store, weight: 4}  # piles and rows of it
    - {name: art, weight: 3}  # it is drawn or painted

  medium:
    - {when: camera, weight: 2, effect: noisy, words: [a photo of, a grainy photo of]}
    - {when: camera, weight: 8, effect: low_resolution, words: [a low-resolution photo of, a photo of]}
    - {when: camera, weight: 6, effect: motion_blur, words: [a blurry photo of, a video frame of]}
    - {when: camera, weight: 4, effect: defocus, words: [a blurry photo of, an out-of-focus photo of]}
    - {when: [room, store], weight: 10, words: [a photo of, a picture of, an image of]}
    - {when: [room, store], weight: 7, effect: snapshot, words: [a phone photo of, a snapshot of]}
    - {when: art, weight: 1, effect: painting, words: [a painting of, an oil painting of]}
    - {when: art, weight: 1, effect: cartoon, words: [a cartoon of, a comic drawing of]}
    - {when: art, weight: 2, effect: sketch, words: [a sketch of, a pencil drawing of]}

  count:
    - {when: store, weight: 3, effect: few, words: [a group of, a handful of]}
    - {when: store, weight: 4, effect: row, words: [a row of, a display of]}
    - {when: store, weight: 7, effect: pile, hides: [background, clutter], words: [a pile of, a heap of, lots of]}

  pose:
    - {when: camera, weight: 3, effect: tight}
    - {when: camera, weight: 2, effect: partial, words: [partly out of frame, close up]}
    - {when: [store, art], weight: 3}
    - {when: [room, store, art], weight: 2, effect: tilted, words: [tilted, at an angle]}
    - {when: [room, store, art], weight: 2, effect: slanted, words: [in perspective, foreshortened]}
    - {when: store, weight: 2, effect: close, words: [close up, filling the frame]}
    - {when: room, weight: 7, effect: small, words: [from a distance, small in the frame]}
    - {when: room, weight: 5, effect: tiny, words: [far away, tiny in the frame]}

  occlusion:
    - {weight: 8}
    - {when: store, weight: 3, effect: hand, words: [held in a hand, with a hand in front]}
    - {when: store, effect: tag, words: [behind a tag, partly hidden by a card]}
    - {when: store, effect: bars, words: [behind bars, behind a rail]}

  background:
    - {when: [camera, room, store], weight: 7, effect: borrowed, words: [in a real place]}  # from variants.backgrounds
    - {when: camera, weight: 6, effect: jumble, words: [against a blurred background]}
    - {when: art, weight: 10, colours: ["#ffffff", "#f4efe2"]}
    - {weight: 2, effect: wall, words: [against a plain wall, in an empty room]}
    - {effect: planks, colours: ["#8a5a33", "#c49a6c", "#5b3d26"], words: [on a wooden table, on wooden boards]}
    - {effect: tiles, colours: ["#cfc8bb", "#9a9a96", "#b3a58c"], words: [on a tiled floor, on tiles]}
    - {effect: grain, colours: ["#8d8b86", "#4a4a4c"], words: [on concrete, on a stone floor]}
    - {effect: cloth, words: [on a tablecloth, on fabric]}
    - {when: store, weight: 3, effect: shelves, words: [on a shelf, in front of shelves]}
    - {when: store, weight: 3, effect: crate, colours: ["#1b1c1e", "#24402c", "#9c7b55"], words: [in a crate, in a box]}

  clutter:
    - {weight: 2}
    - {when: [camera, store], weight: 1, effect: scattered, words: [among other things, amid clutter]}
    - {when: room, weight: 4, effect: surrounded, words: [among other things, amid clutter]}

  light:
    - {when: camera, weight: 2, effect: ambient}
    - {when: camera, weight: 3, effect: underexposed, words: [in dim light, poorly lit]}
    - {when: camera, weight: 3, effect: dark, words: [in the dark, at night]}
    - {when: camera, weight: 1, effect: overexposed, words: [overexposed, in harsh light]}
    - {when: camera, weight: 1, effect: glare, words: [with glare, with a reflection]}
    - {when: [room, store, art], weight: 2}
    - {when: [room, store], weight: 2, effect: warm, words: [in warm light, under indoor lighting]}
    - {when: [room, store], weight: 1, effect: cool, words: [in cool light, under fluorescent light]}
    - {when: [room, store], weight: 2, effect: dim, words: [in dim light, poorly lit]}
    - {when: [room, store], weight: 1, effect: bright, words: [in bright light, brightly lit]}
    - {when: [room, store], weight: 2, effect: shadow, words: [partly in shadow, in uneven light]}

cues:
  medium: [photo, photograph, picture, image, snapshot, close-up, closeup]
  background: [background, backdrop, table, desk, counter, shelf, floor, ground, carpet, wall]
