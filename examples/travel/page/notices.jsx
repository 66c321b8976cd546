export function LoadingIndicator({ children }) {
  return (
    <p className="waiting" role="status">
      <span className="spinner" /> {children}
    </p>
  );
}

export function ErrorAlert({ children, onRetry }) {
  return (
    <div className="problem" role="alert">
      <p>{children}</p>
      <button className="button" onClick={onRetry}>
        Try again
      </button>
    </div>
  );
}
