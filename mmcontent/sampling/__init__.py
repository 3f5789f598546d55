"""Training data sets, indexed or streamed, and the sampler that draws batches of views from them."""
