"""Text, images and audio, as users have them, made into a model's inputs."""
