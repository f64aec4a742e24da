"""Turns users' text, image and audio files into a model's inputs."""
