"""For each kind of layer, the choice of its tiles and the packing of its constants. The templates have the text."""
