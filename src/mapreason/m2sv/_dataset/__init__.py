"""From a blueprint to a folder of images, and the items that are asked."""
