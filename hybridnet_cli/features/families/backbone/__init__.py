"""The pretrained networks that --pretrained adds."""
