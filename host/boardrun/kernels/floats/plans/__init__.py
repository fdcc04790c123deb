"""Each plan chooses the tiles and the workgroups of one kind of layer, and packs its weights."""
