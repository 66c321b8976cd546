/**
 * Moves the focus from `control` to its nearest focusable container. A decision removes or disables its control, and
 * the focus would otherwise drop to the body.
 */
export function focusContainer(control) {
  control?.closest("[tabindex]")?.focus({ preventScroll: true });
}
