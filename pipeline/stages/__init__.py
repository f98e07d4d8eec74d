"""The stages of a night and the life of an incident: the one place that joins the other parts.

    plan -> measure -> load -> validate -> confirm -> explain -> validate -> notify -> tune

`whole` calls them in this order, and the DAGs call the same functions.
"""
