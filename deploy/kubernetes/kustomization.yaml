# kubectl create secret generic stepwell --from-literal=STEPWELL_DATABASE_URL=... --from-literal=STEPWELL_API_KEYS=...
# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [api.yaml, worker.yaml]
images:
  # Your image, with your project in /project.
  - name: stepwell
    newName: stepwell
    newTag: "0.1.0"
