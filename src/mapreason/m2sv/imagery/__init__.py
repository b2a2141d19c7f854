"""Where an item's map and street view come from.

Reading a profile imports the sources' modules, so each imports its slow libraries only where it uses them.
"""
