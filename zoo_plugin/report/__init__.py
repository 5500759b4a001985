"""``sb3-options report`` and ``benchmark``: what a folder of the zoo's runs has learnt."""
