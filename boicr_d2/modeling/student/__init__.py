"""The student: a dense detector that learns from boxes, a teacher's or a person's."""
