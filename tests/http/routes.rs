//! Limits and costs by route pattern.

use axum::Router;
use sluicegate::http::RateLimitBuilder;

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

#[tokio::test]
async fn a_nested_router_is_matched_by_whole_patterns() {
    let layer =
        layer(limit(1).route("/api/users/{id}").route("/api/{*rest}")).skip_route("/health");
    let app = Router::new().nest("/api", routed(&["/users/{id}", "/{*rest}"], layer));
    let paths = ["/api/users/1", "/api/users/2", "/api/health"];
    assert_eq!(statuses(&app, paths.map(get)).await, [200, 429, 429]);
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
    for pattern in ["", "users", "/users/:id", "/files/*path", "/users/{id", "/{*rest}/more"] {
        for layer in [
            layer(limit(1).route(pattern)),
            layer(limit(1).route_cost(pattern, 2)),
            layer(limit(1)).skip_route(pattern),
        ] {
            assert!(layer.build().unwrap_err().to_string().contains("/users/{id}"), "{pattern}");
        }
    }
}
