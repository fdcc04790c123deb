"""What each kind of core adds to the generator: tile sizes here, and inner loops in its folder of templates."""
