# The general vocabulary over which a run's drift from its base model is measured. See docs/evaluation.md.
format: 1
template: "a photo of {}."
words:
  animals: [a cat, a dog, a mouse, a cow, a monkey, a horse, a rabbit, a pig, a fox, a tiger, a sheep, a deer, a duck,
    an owl, a fish, a whale, a frog, a snake, a turtle, a butterfly, a spider, a crab]
  plants: [a flower, a clover, a leaf, a tree, a cactus, a mushroom, grass, an apple, a banana, a carrot]
  food: [a cup of coffee, a loaf of bread, a cake, a pizza, an egg, a bowl of soup]
  people: [a woman, a man, a child, a smiling face, a sad face, a hand, a foot, an eye, a skull, a soldier]
  vehicles: [a car, a bus, a train, an airplane, a sailing boat, a bicycle, a tractor, a rocket, a wheelchair, a wheel]
  tools: [scissors, a pencil, a fountain pen, a hammer, a sword, an anchor, a gear, a pair of scales, a key, a ladder,
    a spoon, a broom]
  household: [a telephone, a keyboard, a television, a camera, a lamp, a bed, a sofa, a table, a mug, a bottle, a vase,
    a candle, a book, an envelope, an umbrella, a basket]
  clothing: [a t-shirt, a dress, a hat, a crown, a shoe, a glove, a ring, a backpack]
  play: [a chess piece, a football, a kite, a doll, a drum, a piano, a musical note, a snowman, a flag, a heart]
  places: [a castle, a tower, a temple, a bridge, a street, a kitchen, a garden, a forest, a beach, a mountain, a lake,
    a desert]
  sky: [the sun, the moon, a star, a cloud, rain, a snowflake, lightning, a comet, a rainbow, a fire]
  materials: [a brick wall, a piece of cloth]
