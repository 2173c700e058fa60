"""A denoising diffusion model as a generator."""
