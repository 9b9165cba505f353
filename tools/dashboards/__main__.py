from tools.dashboards import DIRECTORY, files

for name, text in files().items():
    (DIRECTORY / name).write_text(text)
    print("Wrote", DIRECTORY / name)
