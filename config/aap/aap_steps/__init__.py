"""The steps of setup.yml, which action_plugins/aap.py runs."""
