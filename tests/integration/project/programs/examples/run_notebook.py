import sys, nbclient, nbformat
notebook = nbclient.execute(nbformat.read(sys.argv[1], 4))
for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
    print(output.get("text") or output["data"]["text/plain"])
