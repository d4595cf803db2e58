"""Steps for images, and for the pixels of images and videos alike."""
