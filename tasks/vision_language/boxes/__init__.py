"""`image_boxes`: an image on a padded canvas, with its objects."""
