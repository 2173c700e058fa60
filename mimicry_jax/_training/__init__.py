"""Adversarial training of StyleGAN2."""
