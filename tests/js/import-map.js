/** @type {import("node:module").ResolveHook} */
export function resolve(name, context, next) {
  const [, path] = name.match(/^passlens\/(.+)/) ?? [];
  return next(path ? new URL(`../../assets/js/${path}.js`, import.meta.url).href : name, context);
}
