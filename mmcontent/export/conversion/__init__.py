"""Converting CLIP and SigLIP between transformers and open_clip."""
