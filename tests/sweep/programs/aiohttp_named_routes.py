"""Workers build links from the named routes of a web application."""
# needs: aiohttp

from concurrent.futures import ProcessPoolExecutor

from aiohttp import web

routes = web.RouteTableDef()
app = web.Application()
SITE = web.AppKey("site", str)


@routes.get("/users/{name}", name="user")
async def user(request):
    return web.Response(text=request.match_info["name"])


def link(name):
    return app[SITE] + str(app.router["user"].url_for(name=name).with_query(tab="posts"))


def main():
    app.add_routes(routes)
    app[SITE] = "https://forum.invalid"
    print(link("ada"))
    with ProcessPoolExecutor(max_workers=1) as executor:
        print(executor.submit(link, "grace hopper").result())


if __name__ == "__main__":
    main()
