"""From the user's data to splits that workers train on."""
