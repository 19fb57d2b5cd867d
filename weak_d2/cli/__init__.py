"""The verbs that `boicr` and `fdl` share."""
