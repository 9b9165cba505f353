"""Who runs which task: a pure assignor, pure leader and worker rules, and a thin driver around them."""
