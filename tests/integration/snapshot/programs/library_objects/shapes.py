makers = {}


def register(name, function):
    global makers
    makers = {**makers, name: lambda size: function(size)}
