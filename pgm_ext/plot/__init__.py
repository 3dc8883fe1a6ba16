"""Pictures of posteriors, trees and traces. Each draws on `ax`, or on a new figure."""
