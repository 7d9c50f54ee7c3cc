"""Labels the turns of a user's fine-tuning file. `labeller.py` leads, and the other files each decide one thing."""
