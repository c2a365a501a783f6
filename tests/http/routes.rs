//! Limits and costs by route pattern.

use axum::Router;
use sluicegate::http::RateLimitBuilder;
use tower::{Layer, service_fn};

use crate::support::*;

fn routed(routes: &[&str], layer: RateLimitBuilder) -> Router {
    let add = |router: Router, route: &&str| router.route(route, axum::routing::any(echo_status));
    routes.iter().fold(Router::new(), add).layer(layer.build().unwrap())
}

#[tokio::test]
async fn a_pattern_covers_its_route_with_or_without_a_router() {
    for (pattern, route, path, is_covered) in [
        ("/users/{id}", "/users/{id}", "/users/7?x=1", true),
        ("/users/{id}", "/users/{user}", "/users/7", true),
        ("/v{version}/users", "/v{v}/users", "/v2/users", true),
        ("/admin/{*rest}", "/admin/users/{id}", "/admin/users/7", true),
        ("/admin/{*rest}", "/admin/{*path}", "/admin/a/b", true),
        ("/img{*rest}", "/img-large/{id}", "/img-large/7", true),
        ("/rpc/Search", "/rpc/{*method}", "/rpc/Search", true),
        ("/rpc/Search", "/rpc/{*method}", "/rpc/List", false),
        ("/admin/{*rest}", "/admin", "/admin", false),
        ("/users/{id}", "/users/{id}/posts", "/users/7/posts", false),
        ("/v{version}", "/w{version}", "/w2", false),
    ] {
        let layer = || layer(limit(0).route(pattern));
        for app in [routed(&[route], layer()), app(layer())] {
            let status = send(&app, get(path)).await.status;
            assert_eq!(status, if is_covered { 429 } else { 200 }, "{pattern} on {route}");
        }
    }
}

#[tokio::test]
async fn the_router_s_choice_of_route_counts() {
    let app = routed(&["/users/{id}", "/users/me"], layer(limit(1).route("/users/{id}")));
    let paths = ["/users/1", "/users/%32", "/users/me"];
    assert_eq!(statuses(&app, paths.map(get)).await, [200, 429, 200]);
}

/// Every way to put the layer and a service with these routes under `/api`.
fn nested(routes: &[&str], layer: impl Fn() -> RateLimitBuilder) -> [Router; 5] {
    let bare = layer().build().unwrap().layer(service_fn(echo_status));
    [
        Router::new().nest("/api", routed(routes, layer())),
        Router::new().nest("/api", routed(&["/", "/{*rest}"], layer())),
        Router::new().nest("/api", app(layer())),
        Router::new().nest_service("/api", routed(routes, layer())),
        Router::new().nest_service("/api", bare),
    ]
}

#[tokio::test]
async fn a_limit_in_a_nested_router_holds_with_or_without_the_prefix() {
    for pattern in ["/api/users/{id}", "/users/{id}", "/api/users/{*rest}", "/users/{*rest}"] {
        for app in nested(&["/users/{id}", "/about"], || layer(limit(1).route(pattern))) {
            let paths = ["/api/users/1", "/api/users/2", "/api/about"];
            assert_eq!(statuses(&app, paths.map(get)).await, [200, 429, 200], "{pattern}");
        }
    }
}

#[tokio::test]
async fn a_trailing_slash_does_not_escape_the_limit_on_a_nested_root() {
    for pattern in ["/api", "/"] {
        for app in nested(&["/"], || layer(limit(0).route(pattern))) {
            let [bare, slashed] = statuses(&app, ["/api", "/api/"].map(get)).await;
            assert!(bare == 429 && slashed != 200, "{pattern}: {bare}, {slashed}");
        }
    }
}

#[tokio::test]
async fn a_skip_in_a_nested_router_needs_the_prefix() {
    let layer = || layer(limit(0)).skip_route("/").skip_route("/ping").skip_route("/api/health");
    for app in nested(&["/", "/ping", "/health"], layer) {
        let paths = ["/api", "/api/ping", "/api/health"];
        assert_eq!(statuses(&app, paths.map(get)).await, [429, 429, 200]);
    }
}

#[tokio::test]
async fn the_narrowest_cost_in_a_nested_router_holds_however_it_is_written() {
    for (wide, narrow) in [("/api/{*rest}", "/search"), ("/{*rest}", "/api/search")] {
        let layer = || layer(limit(9).route_cost(wide, 2).route_cost(narrow, 5));
        for app in nested(&["/search"], layer) {
            let reply = send(&app, get("/api/search")).await;
            assert_eq!(reply.header("ratelimit"), r#""default";r=4;t=60"#, "{narrow}");
        }
    }
}

#[tokio::test]
async fn the_narrowest_pattern_sets_the_cost() {
    let layer = || {
        let limit = limit(100).cost(|_| 2).route_cost("/t/{a_very_long_name}/x/y/z", 7);
        layer(
            limit.route_cost("/t/{id}/x/{*rest}", 5).route_cost("/t/{a_very_long_name}/{*rest}", 3),
        )
    };
    let routes = ["/", "/t/{t}/w", "/t/{t}/x/y", "/t/{t}/x/y/z"];
    for (path, cost) in [("/", 2), ("/t/1/w", 3), ("/t/1/x/y", 5), ("/t/1/x/y/z", 7)] {
        for app in [routed(&routes, layer()), app(layer())] {
            let [remaining, _] = send(&app, get(path)).await.members("ratelimit", ["r", "t"])[0].1;
            assert_eq!(100 - remaining, cost, "{path}");
        }
    }
}

#[tokio::test]
async fn methods_narrow_a_limit_and_get_covers_head() {
    let app = app(layer(limit(1).method(http::Method::GET)));
    let requests = ["GET", "HEAD", "POST"].map(|method| get("/").method(method));
    assert_eq!(statuses(&app, requests).await, [200, 429, 200]);
}

#[test]
fn a_pattern_that_would_match_nothing_is_refused() {
    for pattern in [
        "",
        "users",
        "/users/:id",
        "/users/<id>",
        "/files/*path",
        "/api*",
        "/users/{id",
        "/{*rest}/more",
        "/search?q={q}",
        "/login ",
        "/page#top",
    ] {
        for layer in [
            layer(limit(1).route(pattern)),
            layer(limit(1).route_cost(pattern, 2)),
            layer(limit(1)).skip_route(pattern),
        ] {
            assert!(layer.build().unwrap_err().to_string().contains("/users/{id}"), "{pattern}");
        }
    }
}

#[test]
fn a_route_that_another_setting_would_void_is_refused() {
    let admin = || limit(1).route("/admin/{*rest}");
    for (layer, expected) in [
        (layer(admin().route_cost("/search", 5)), Some("not among the limit's routes")),
        (layer(admin()).skip_route("/{*all}"), Some("skip_route")),
        (layer(limit(1).route("/login")).skip_route("/login"), Some("skip_route")),
        (layer(admin().route_cost("/admin/export", 5).route_cost("/{*all}", 2)), None),
        (layer(admin()).skip_route("/admin/health"), None),
    ] {
        match (layer.build(), expected) {
            (Err(error), Some(part)) => assert!(error.to_string().contains(part), "{error}"),
            (built, _) => assert!(built.is_ok() && expected.is_none(), "{built:?} {expected:?}"),
        }
    }
}
